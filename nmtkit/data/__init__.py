"""Binary shards on disk, and batches drawn from them."""
