from tokenwin.cli.app import main

main()
