"""Reading files. The writers are in `bayesdyad.data.writing`, because `Rankings` calls them.

`formats` parses a file into a `Sheet` of cells, and `layouts` decides what the cells mean. PrefLib, BLT, LETOR and
DyraLib files have a fixed layout, so their modules in `formats` return rankings directly.
"""
