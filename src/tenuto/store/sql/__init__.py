"""The store on a SQL server. PostgreSQL and MySQL share it, and differ only in their `Driver`."""
