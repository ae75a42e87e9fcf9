"""What a started server does with the requests of its clients."""
