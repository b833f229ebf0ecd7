package signature

import (
	"net/http"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const (
	maxFieldBytes = 8 << 10
	// MaxChecked is the most signatures of one request that are checked.
	MaxChecked = 4
)

// fields are the parsed Signature-Input and Signature of a request.
type fields struct {
	text       fieldText
	signatures []httpsig.Signature
	reused     *reusedFields // nil unless these very fields have verified before
	buffer     httpsig.Buffer
}

type fieldText struct{ input, signature string }

var parser = httpsig.NewParser(agents.Tag, MaxChecked)

// parse finds no signatures, and no failure, in a request that is signed for another purpose.
func (f *fields) parse(header http.Header) reason.Failure {
	inputs, values := header["Signature-Input"], header["Signature"]
	if size(inputs)+size(values)+size(header["Signature-Agent"]) > maxFieldBytes {
		return reason.Malformed.Because("Signature-Input, Signature and Signature-Agent together exceed the limit of 8 KiB")
	}
	f.text = fieldText{strings.Join(inputs, ", "), strings.Join(values, ", ")}
	if known := reused.Get(f.text.signature); known != nil && known.input == f.text.input {
		f.reused, f.signatures = known, known.signatures
		return passed
	}
	f.reused = nil
	var err error
	if f.signatures, err = parser.Parse(&f.buffer, f.text.input, f.text.signature); err != nil {
		return reason.Malformed.Because(err.Error())
	}
	return passed
}

func size(lines []string) (n int) {
	for _, line := range lines {
		n += len(line)
	}
	return n
}
