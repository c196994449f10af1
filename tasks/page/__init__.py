"""The labelling page of `labelwise open`."""
