"""One parsed document, written as HTML, Markdown, LaTeX and Typst."""
