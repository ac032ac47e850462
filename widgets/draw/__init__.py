"""Rows, boxes, charts and the canvas, with no knowledge of servers."""
