"""Translating files and pipes: records, output formats, journals and shards."""
