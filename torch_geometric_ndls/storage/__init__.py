"""The one door to disk: plain values and arrays, under names of the format's own."""
