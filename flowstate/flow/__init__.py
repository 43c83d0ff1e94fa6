"""The formats in which YTsaurus Flow stores its specs, keys and rows. Nothing here does I/O."""
