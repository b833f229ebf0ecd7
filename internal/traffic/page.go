package traffic

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
)

const pageRows = 10

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	style string
)

// If the page is published, Caddy's templates handler would run what a request put between its delimiters.
var inert = strings.NewReplacer("{", "&#123;", "[", "&#91;")

// WriteHTML writes the report as one page, which has no script and loads nothing.
func (r *Report) WriteHTML(w io.Writer, printable Printable) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"text": printable, "number": number, "plural": plural, "percent": percent, "bytes": humanize.Bytes, "ranked": ranked,
		"paths": func(b Bot) table { return b.pathTable(pageRows) },
		"at":    func(position float64) string { return fmt.Sprintf("%.2f%%", position) },
		"ofBusiest": func(requests uint64) string {
			return fmt.Sprintf("%.2f%%", 100*float64(requests)/float64(r.Bots[0].Requests))
		},
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	shown := min(len(r.Bots), maxBotsShown)
	var out strings.Builder
	err = page.Execute(&out, struct {
		*Report
		Shown   []Bot
		Omitted uint64
		Charts  []chart
		Tables  []table
	}{r, r.Bots[:shown], uint64(len(r.Bots) - shown), r.charts(), r.tables(pageRows)})
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, strings.Replace(inert.Replace(out.String()), "<style>", "<style>"+style, 1))
	return err
}
