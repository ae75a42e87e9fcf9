"""A published table: an archive of data/ and an index, which any web server or folder can hold."""
