"""Process utilities: secrets, socket errors, logging, asyncio tasks and garbage collector tuning."""
