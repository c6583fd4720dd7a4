"""The language in which runs are searched, and the attributes that it speaks of."""
