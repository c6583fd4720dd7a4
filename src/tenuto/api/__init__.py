"""The server's handlers, and the one route table through which every transport reaches them."""
