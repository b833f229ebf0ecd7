package explain

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"io"
	"net/http"
	"strings"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	styleSource string

	page = template.Must(template.New("page").Parse(pageSource))
	// A browser hashes the style with LF line ends, whatever a checkout gave the file.
	style     = strings.ReplaceAll(styleSource, "\r", "")
	styleHash = sha256.Sum256([]byte(style))
	policy    = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleHash[:]) + "'"
)

// Caddy's templates handler would run what a request put between its delimiters.
var (
	inertHTML = strings.NewReplacer("{", "&#123;", "[", "&#91;")
	inertJSON = strings.NewReplacer("{{", `{\u007b`, "[[", `[\u005b`) // these pairs occur only in strings
)

// Serve answers with a page if the request accepts one, and else with JSON.
func (e *Explanation) Serve(w http.ResponseWriter, r *http.Request) error {
	mediaType, render := "application/json", e.json
	if strings.Contains(strings.ToLower(r.Header.Get("Accept")), "text/html") {
		mediaType, render = "text/html; charset=utf-8", e.html
	}
	body, err := render()
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Add("Vary", "Accept")
	w.WriteHeader(http.StatusOK) // also inside handle_errors
	_, err = io.WriteString(w, body)
	return err
}

func (e *Explanation) json() (string, error) {
	text, err := json.MarshalIndent(e, "", "  ")
	return inertJSON.Replace(string(text)) + "\n", err
}

func (e *Explanation) html() (string, error) {
	var out strings.Builder
	err := page.Execute(&out, e)
	return strings.Replace(inertHTML.Replace(out.String()), "<style>", "<style>"+style, 1), err
}
