"""Rows from JSONL, JSON, Parquet, Arrow and CSV, as people save them."""
