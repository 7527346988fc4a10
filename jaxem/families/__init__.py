"""What a component emits."""
