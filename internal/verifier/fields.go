package verifier

import (
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// Tag marks a signature as one of Web Bot Auth.
const Tag = "web-bot-auth"

const (
	maxFieldBytes = 8 << 10
	maxSignatures = 4

	// Only fields of the size that real signers send are remembered, which bounds the memory.
	maxRememberedBytes = 1 << 10
	maxRememberedParts = 24
)

// fields are the parsed Signature-Input and Signature of a request. Requests that reuse a verified
// signature share them.
type fields struct {
	text       fieldText
	signatures []httpsig.Signature
	proofs     [maxSignatures]atomic.Pointer[proof]
}

type fieldText struct{ input, signature string }

var reusedFields memo[fieldText, *fields]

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
	if f, ok := reusedFields.get(text); ok {
		return f, passed
	}
	signatures, err := httpsig.Parse(inputs, values, Tag, maxSignatures)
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
	// Each component and parameter costs far more memory than its text.
	parts := strings.Count(f.text.input, ";") + strings.Count(f.text.input, " ")
	if len(f.text.input)+len(f.text.signature) > maxRememberedBytes || parts > maxRememberedParts {
		return false
	}
	reusedFields.put(f.text, f)
	return true
}
