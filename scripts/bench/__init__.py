"""The benchmark behind `make bench`. psd-performance(7) describes its method."""
