"""Tables as people save them: from the bytes of a file to rows of cells, and points."""
