"""Makes docs/reference/ from the code, and adapts the pages for the site. It is not in the image.

Names, types and defaults are read from the objects that nicbus uses. Longer descriptions are in
`#:` comments beside those objects: notes.py has their form.
"""
