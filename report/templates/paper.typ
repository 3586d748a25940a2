#set document(title: << string(plain_title) >>, date: none)
#set page(paper: "us-letter", margin: (x: 1.4in, y: 1in), numbering: "1")
#set text(font: "Libertinus Serif", size: 10.5pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.58em, spacing: 0.95em)
#set heading(numbering: "1.1")
#show heading.where(level: 1): set text(size: 12.5pt)
#show heading.where(level: 2): set text(size: 11pt)
#show heading: set block(above: 1.5em, below: 0.8em)
#show raw: set text(size: 7.5pt)

#let mono(body) = text(font: "DejaVu Sans Mono", size: 0.8em, body)
#let verdict(word) = text(
  weight: "bold",
  fill: if word in ("pass", "confirmed") { rgb("06578f") } else if word in ("fail", "refuted") { rgb("a84300") } else { luma(90) },
  word,
)
#let token(colour, marked, body) = highlight(fill: rgb(colour), top-edge: 0.85em, bottom-edge: -0.25em, if marked { underline(body) } else { body })
#let heat(body) = block(width: 100%, align(left, { set par(justify: false, spacing: 0.9em); set text(size: 9pt, hyphenate: false); body }))
#let booktabs(kinds, header, rows) = {
  set text(size: 8.8pt)
  set par(justify: false, leading: 0.45em)
  table(
    columns: kinds.clusters().map(kind => if kind == "w" { 1fr } else { auto }),
    align: kinds.clusters().map(kind => if kind == "r" { right } else { left }),
    stroke: none,
    inset: (x: 4pt, y: 3pt),
    table.hline(stroke: 0.7pt),
    table.header(..header),
    table.hline(stroke: 0.4pt),
    ..rows.flatten(),
    table.hline(stroke: 0.7pt),
  )
}
#let numbered(kind, number, name, caption, body) = {
  let caption = block(width: 100%, align(left, text(size: 9.2pt)[*#kind #number.* #caption]))
  let parts = if kind == "Table" { (caption, body) } else { (body, caption) }
  let whole = block(width: 100%, breakable: false, above: 1.5em, below: 1.5em)[#metadata(none)#name#align(center, stack(spacing: 0.7em, ..parts))]
  if name in (<tab:verdicts>, <tab:inputs>) { whole } else { place(auto, float: true, clearance: 1.4em, whole) }
}

// A float itself, so that no figure can land above it.
#place(top + center, float: true, block(width: 92%)[
  #par(justify: false, text(size: 17pt, weight: "bold", hyphenate: false)[<< title >>])
<% if authors %>
  #text(size: 11pt)[<< form.text(authors | join(", ")) >>]
<% endif %>
])
#pad(x: 0.35in, text(size: 9.8pt)[*Abstract.* << abstract >>])

<< body >>

#place.flush()
#heading(numbering: none)[References]
#text(size: 9.2pt, grid(
  columns: (auto, 1fr),
  gutter: 0.7em,
<% for text, address in references %>
  [\[<< loop.index >>\]#metadata(none)#label("reference-<< loop.index >>")], par(justify: false)[<< form.text(text) >> << form.text(address) >>],
<% endfor %>
))

#counter(heading).update(0)
#set heading(numbering: "A.1")
<< appendix >>
