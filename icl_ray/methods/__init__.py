"""One file a method, and the parts that several share."""
