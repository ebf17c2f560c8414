"""One module for each page. A page's own forms post to it, too."""
