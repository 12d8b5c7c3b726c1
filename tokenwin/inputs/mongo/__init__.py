"""Rollouts in MongoDB: AgentCPM's collections, or any collection of chats."""
