package verifier

import (
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
)

const (
	maxFieldBytes = 8 << 10
	maxSignatures = 4

	// Only fields of the size that real signers send are remembered, which bounds the memory.
	maxRememberedBytes = 1 << 10
)

// fields are the parsed Signature-Input and Signature of a request. Requests that reuse a verified
// signature share them.
type fields struct {
	text       fieldText
	signatures []httpsig.Signature
	proofs     [maxSignatures]atomic.Pointer[proof]
}

type fieldText struct{ input, signature string }

var (
	parser       = httpsig.NewParser(agents.Tag, maxSignatures)
	reusedFields = memo.New[fieldText, fields](4096)
)

// parseFields returns nil for a request with no signature to check, and a failure if that is its fault.
func parseFields(header http.Header) (*fields, Failure) {
	inputs, values := header["Signature-Input"], header["Signature"]
	if len(inputs) == 0 {
		return nil, passed
	}
	if size(inputs)+size(values)+size(header["Signature-Agent"]) > maxFieldBytes {
		return nil, Failure{Malformed, "Signature-Input, Signature and Signature-Agent together exceed the limit of 8 KiB"}
	}
	text := fieldText{strings.Join(inputs, ", "), strings.Join(values, ", ")}
	if f := reusedFields.Get(text); f != nil {
		return f, passed
	}
	signatures, err := parser.Parse(new(httpsig.Buffer), text.input, text.signature)
	if err != nil {
		return nil, Failure{Malformed, err.Error()}
	}
	if len(signatures) == 0 {
		return nil, passed
	}
	return &fields{text: text, signatures: signatures}, passed
}

func size(lines []string) (n int) {
	for _, line := range lines {
		n += len(line)
	}
	return n
}

// remember keeps the fields for the next request that has the same text, if they are small.
func (f *fields) remember() bool {
	if !httpsig.Small(f.text.input) || len(f.text.signature) > maxRememberedBytes {
		return false
	}
	reusedFields.Put(f.text, f)
	return true
}
