package accesslog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const (
	request = `"request":{"remote_ip":"10.0.0.1","remote_port":"4711","client_ip":"192.0.2.1","proto":"HTTP/2.0","method":"GET",` +
		`"host":"example.com","uri":"/a%2Fb?q=1","headers":{"Accept":["a","b"],"User-Agent":["GPTBot/1.2 \"x\"","second"],` +
		`"Signature-Agent":["\"https://bot.example\""]},"tls":{"resumed":false,"proto":"h2"}}`
	start      = `{"level":"info","ts":1767225600.25,"logger":"http.log.access.log0","msg":"handled request",` + request
	line       = start + `,"bytes_read":0,"duration":0.01,"size":1234,"status":404,"resp_headers":{"User-Agent":["wrong"]}}`
	errorLine  = `{"level":"error","ts":1767225600.25,"logger":"http.log.error.log0","msg":"dial",` + request + `,"status":502,"err_id":"x"}`
	console    = "2026/01/01 00:00:00.250\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t{" + request + "}"
	commonLine = `192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] "GET / HTTP/1.1" 200 12 "-" "GPTBot/1.2"`
)

var when = time.Date(2026, 1, 1, 0, 0, 0, 250e6, time.UTC)

func parse(t *testing.T, line string) *Entry {
	t.Helper()
	entry, err := Parse(line)
	if err != nil {
		t.Fatal(err)
	}
	return entry
}

func TestEntry(t *testing.T) {
	got := *parse(t, line)
	got.line = ""
	want := Entry{
		Time: when, Client: "192.0.2.1", Method: "GET", Host: "example.com", URI: "/a%2Fb?q=1", TLS: true,
		UserAgent: `GPTBot/1.2 "x"`, SignatureAgent: `"https://bot.example"`, Status: 404, Size: 1234,
	}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheObjectOverridesTheRequest(t *testing.T) {
	got := parse(t, start+`,"web_bot_auth":{"verified":false,"name":"","reason":"impostor","claimed":"gptbot","claimed_purpose":"training",`+
		`"action":"blocked","rule":"block *","refused":true,"client":"203.0.113.9","host":"app.example","uri":"/x","request_method":"PUT"}}`)
	want := Verdict{Reason: "impostor", Claimed: "gptbot", ClaimedPurpose: "training", Action: "blocked", Rule: "block *", Refused: true}
	if got.Verdict != want || got.Client != "203.0.113.9" || got.Method+got.Host+got.URI != "PUTapp.example/x" {
		t.Errorf("got %+v", got)
	}
}

func TestRequest(t *testing.T) {
	r, err := parse(t, line).Request()
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(r.Method, r.URL.Scheme, r.Host, r.URL.RequestURI(), r.ProtoMajor, r.RemoteAddr, r.Header["Accept"], len(r.Header))
	if want := "GET https example.com /a%2Fb?q=1 2 10.0.0.1:4711 [a b] 3\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := parse(t, `{"size":0,"request":{"uri":"/"}}`).Request(); err == nil {
		t.Error("a request without a method was rebuilt")
	}
}

func TestTimeFormats(t *testing.T) {
	second := when.Truncate(time.Second)
	for ts, want := range map[string]time.Time{
		`1767225600.25`: when, `1767225600250.0`: when, `1767225600250000000`: when, `1.76722560025e9`: when,
		`"2026-01-01T01:00:00.250+0100"`: when, `"2026-01-01T00:00:00.250Z"`: when, `"2025-12-31T19:00:00-05:00"`: second,
		`"2026/01/01 00:00:00"`: second, `"2026/01/01 00:00:00.250"`: when, `"2026/01/01 00:00:00.250000000"`: when,
		`"01/Jan/2026:02:00:00 +0200"`: second,
		`0`:                            {}, `-1`: {}, `1e300`: {}, `1e999`: {}, `253402300799`: {}, `null`: {}, `""`: {}, `"Thursday"`: {}, `"9999-01-01T00:00:00Z"`: {},
	} {
		if got := parse(t, strings.Replace(line, "1767225600.25", ts, 1)).Time; !got.Equal(want) {
			t.Errorf("%s: got %v, want %v", ts, got, want)
		}
	}
}

func TestProblems(t *testing.T) {
	for text, want := range map[string]error{
		line[:len(line)-1]: ErrCut, line[:300] + line: ErrCut, line + line: ErrCut, line + "}": ErrCut, line + " x": ErrCut,
		`{"a":` + strings.Repeat("[", maxLineBytes): ErrCut,
		errorLine: ErrOtherEntry, strings.Replace(errorLine, "logger", "name", 1): ErrOtherEntry, `{"size":1,"request":"GET /"}`: ErrOtherEntry,
		console: ErrConsole, commonLine: ErrCommonLog, "caddy-1  | " + line: ErrPrefixed, "BZh9\xff\x00": ErrBinary, "GET / HTTP/1.1": ErrNotJSON,
		strings.Replace(line, "logger", "name", 1): nil,
	} {
		if _, err := Parse(text); !errors.Is(err, want) {
			t.Errorf("%.80q: got %v, want %v", text, err, want)
		}
	}
}

func compress(text string, w func(io.Writer) io.WriteCloser) string {
	var out bytes.Buffer
	packer := w(&out)
	_, _ = io.WriteString(packer, text) // into memory
	packer.Close()
	return out.String()
}

func gzipped(text string) string {
	return compress(text, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
}

func zstded(text string) string {
	return compress(text, func(w io.Writer) io.WriteCloser { packer, _ := zstd.NewWriter(w); return packer })
}

func TestRead(t *testing.T) {
	log := strings.Join([]string{line, "", errorLine, strings.Repeat("x", 2*maxLineBytes+5), line, console, line, line[:200]}, "\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
	for name, file := range map[string]string{
		"plain": log, "BOM and CRLF": "\ufeff" + strings.ReplaceAll(log, "\n", "\r\n"), "UTF-16": utf16,
		"gzip": gzipped(log), "two gzip members": gzipped(log[:100]) + gzipped(log[100:]), "zstd": zstded(log),
	} {
		var sizes []uint64
		skipped, err := Read(strings.NewReader(file), func(e *Entry) { sizes = append(sizes, e.Size) })
		want := Skipped{ErrOtherEntry: 1, ErrTooLong: 1, ErrConsole: 1, ErrCut: 1}
		if err != nil || !slices.Equal(sizes, []uint64{1234, 1234, 1234}) || !maps.Equal(skipped, want) {
			t.Errorf("%s: got %v, %v, %v", name, sizes, skipped, err)
		}
	}
}

func TestReadNamesTheCause(t *testing.T) {
	for file, want := range map[string]string{
		console:            "console format; set `format json`",
		commonLine + "\n":  "Common Log Format",
		gzipped(line)[:5]:  "cut short",
		gzipped(line)[:99]: "cut short",
		zstded(line)[:99]:  "cut short",
		"":                 "<nil>",
		line[:50]:          "<nil>",
		errorLine:          "<nil>",
	} {
		if _, err := Read(strings.NewReader(file), func(*Entry) {}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40q: got %v, want %s", file, err, want)
		}
	}
}

func TestAnyTextSurvivesTheLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		uri, agent := rapid.String().Draw(t, "uri"), rapid.String().Draw(t, "agent")
		quotedURI, _ := json.Marshal(uri)
		quotedAgent, _ := json.Marshal(agent)
		text := fmt.Sprintf(`{ "request": {"uri": %s, "headers": {"User-Agent": [ %s ]}}, "size": 7 }`, quotedURI, quotedAgent)
		if got, err := Parse(text); err != nil || got.URI != uri || got.UserAgent != agent || got.Size != 7 {
			t.Fatalf("got %+v, %v", got, err)
		}
		if _, err := Parse(text[:rapid.IntRange(1, len(text)-1).Draw(t, "cut")]); !errors.Is(err, ErrCut) {
			t.Fatalf("a cut line gave %v", err)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{line, errorLine, console, start + `,"web_bot_auth":{"verified":true,"name":"a"}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entry, err := Parse(text)
		if err != nil {
			return
		}
		if !json.Valid([]byte(strings.TrimSpace(text))) || (!entry.Time.IsZero() && entry.Time.Before(earliest)) {
			t.Errorf("got %+v", entry)
		}
		if r, err := entry.Request(); err == nil && r.URL.Scheme == "" {
			t.Errorf("got %+v", r)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	b.SetBytes(int64(len(line)))
	var entry Entry
	var d decoder
	text := []byte(line)
	for b.Loop() {
		if err := entry.parse(&d, text); err != nil {
			b.Fatal(err)
		}
	}
}
