"""The Slicer module. It has no analysis of its own: a worker runs the pipeline, and the scene shows its result.

`scene/` uses MRML only, `panel/` holds all widgets, and `host` holds what needs the desktop application.
"""
