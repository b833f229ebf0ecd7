package traffic

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rivo/uniseg"
)

// The size of the report in a terminal.
const (
	textWidth    = 100
	textRows     = 10
	detailedBots = 10
	textPaths    = 3
)

// Printable escapes the characters in a text that would steer a terminal or reorder a page.
type Printable func(string) string

// WriteText writes the report for a terminal of 100 columns.
func (r *Report) WriteText(w io.Writer, printable Printable) error {
	out := &terminal{printable: printable}
	if period := r.Period(); period != "" {
		out.paragraph("", "From "+period+".")
	}
	out.paragraph("", r.summary())
	if len(r.Bots) > 0 {
		out.bots(r)
	}
	for _, note := range r.Notes {
		out.WriteString("\n")
		out.paragraph("", note)
	}
	for _, t := range r.tables(textRows) {
		out.table(t)
	}
	for _, bot := range r.Bots[:min(len(r.Bots), detailedBots)] {
		out.details(bot)
	}
	if len(r.Bots) > detailedBots {
		out.WriteString("\nUse --html for the details of more bots, or --json for all.\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (r *Report) summary() string {
	if r.Requests == 0 {
		return "There are no requests to report."
	}
	return fmt.Sprintf("Bots, real or claimed, made %s of %s (%s) and took %s of %s (%s).",
		number(r.AllBots.Requests), plural(r.Requests, "request"), percent(r.AllBots.Requests, r.Requests),
		humanize.Bytes(r.AllBots.Bytes), humanize.Bytes(r.Bytes), percent(r.AllBots.Bytes, r.Bytes))
}

// terminal is text that is being laid out. All that comes from the log passes through paragraph or grid.
type terminal struct {
	strings.Builder
	printable Printable
}

func (t *terminal) bots(r *Report) {
	cells := [][]string{{"BOT", "PURPOSE", "REQUESTS", "VERIFIED", "IMPOSTORS", "UNPROVED", "REFUSED", "BYTES"}}
	add := func(name, purpose string, c Counts) {
		cells = append(cells, []string{
			name, purpose, number(c.Requests), number(c.Verified), number(c.Impostors), number(c.Unproved), number(c.Refused), humanize.Bytes(c.Bytes),
		})
	}
	for _, bot := range r.Bots[:min(len(r.Bots), maxBotsShown)] {
		add(bot.Label(), cmp.Or(bot.Purpose, "-"), bot.Counts)
	}
	add("all "+plural(uint64(len(r.Bots)), "bot"), "", r.AllBots)
	t.WriteString("\n")
	t.grid("", cells, func(column int) bool { return column >= 2 })
}

func (t *terminal) table(list table) {
	t.WriteString("\n" + list.Title + "\n")
	t.rows(list)
}

func (t *terminal) rows(list table) {
	header := strings.ToUpper("Requests\t" + strings.Join(list.Columns, "\t"))
	cells := [][]string{strings.Split(header, "\t")}
	for _, r := range list.Rows {
		cells = append(cells, append([]string{r.Requests(), r.Value}, r.More...))
	}
	if len(list.Rows) > 0 {
		t.grid("  ", cells, func(column int) bool { return column == 0 })
	}
	t.paragraph("  ", list.Footnote())
}

func (t *terminal) details(bot Bot) {
	t.WriteString("\n")
	t.paragraph("", bot.Label())
	t.counts("Proofs", bot.Proofs)
	t.counts("Statuses", bot.Statuses)
	t.counts("Failures", bot.Failures)
	paths := bot.pathTable(textPaths)
	paths.Omitted = 0 // it goes without saying that there are more
	t.rows(paths)
}

func (t *terminal) counts(title string, counts map[string]uint64) {
	var parts []string
	for _, r := range ranked(counts) {
		parts = append(parts, r.Value+" ("+r.Requests()+")")
	}
	if len(parts) > 0 {
		t.paragraph("  ", title+": "+strings.Join(parts, ", "))
	}
}

// paragraph wraps text at spaces.
func (t *terminal) paragraph(indent, text string) {
	line := ""
	for word := range strings.FieldsSeq(t.printable(text)) {
		word = shorten(word, textWidth-len(indent))
		if line != "" && uniseg.StringWidth(indent+line+word) > textWidth {
			t.line(indent + line)
			line = ""
		}
		line += word + " "
	}
	if line != "" {
		t.line(indent + line)
	}
}

// grid aligns cells in columns, and narrows the widest columns of text until all fit.
func (t *terminal) grid(indent string, cells [][]string, isNumber func(column int) bool) {
	const gap = "  "
	widths := make([]int, len(cells[0]))
	for _, line := range cells {
		for i := range line {
			line[i] = shorten(t.printable(line[i]), textWidth)
			widths[i] = max(widths[i], uniseg.StringWidth(line[i]))
		}
	}
	excess := len(indent) + len(gap)*(len(widths)-1) - textWidth
	var texts []int
	for i, width := range widths {
		excess += width
		if !isNumber(i) {
			texts = append(texts, i)
		}
	}
	for range excess {
		widths[slices.MaxFunc(texts, func(a, b int) int { return widths[a] - widths[b] })]--
	}
	for _, line := range cells {
		for i, cell := range line {
			cell = shorten(cell, widths[i])
			padding := strings.Repeat(" ", max(0, widths[i]-uniseg.StringWidth(cell)))
			if line[i] = cell + padding; isNumber(i) {
				line[i] = padding + cell
			}
		}
		t.line(indent + strings.Join(line, gap))
	}
}

func (t *terminal) line(text string) { t.WriteString(strings.TrimRight(text, " ") + "\n") }

// shorten cuts text to a number of columns, of which some characters take two.
func shorten(text string, width int) string {
	if uniseg.StringWidth(text) <= width {
		return text
	}
	characters, used, end := uniseg.NewGraphemes(text), 0, 0
	for characters.Next() && used+characters.Width() < width {
		used += characters.Width()
		_, end = characters.Positions()
	}
	return text[:end] + "…"
}
