"""TChannel, version 2: the transport of Cadence's CLI, of Java 3.x and of many Go programs."""
