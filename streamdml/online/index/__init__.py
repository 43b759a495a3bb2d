"""The index, which holds each labelled row once, and searches them under a map."""
