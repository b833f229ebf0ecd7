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

// fields are the parsed Signature-Input, Signature and Signature-Agent of a request.
type fields struct {
	text       fieldText
	signatures []httpsig.Signature
	agents     *agentField   // nil without Signature-Agent
	reused     *reusedFields // nil unless these very fields have verified before
	buffer     [MaxChecked]httpsig.Signature
}

type fieldText struct {
	input, signature, agent string
	hasAgent                bool // which may be empty
}

var parser = httpsig.NewParser(agents.Tag, MaxChecked)

// parse finds no signatures, and no failure, in a request that is signed for another purpose.
func (f *fields) parse(header http.Header) reason.Failure {
	inputs, values, agents := header["Signature-Input"], header["Signature"], header["Signature-Agent"]
	if size(inputs)+size(values)+size(agents) > maxFieldBytes {
		return reason.Malformed.Because("Signature-Input, Signature and Signature-Agent together exceed the limit of 8 KiB")
	}
	f.text = fieldText{join(inputs), join(values), join(agents), len(agents) > 0}
	if known := reused.Get(f.text.signature); known != nil && known.text == f.text {
		f.reused, f.signatures, f.agents = known, known.signatures, known.agents
		return passed
	}
	f.reused = nil
	var err error
	if f.signatures, err = parser.Parse(f.buffer[:], f.text.input, f.text.signature); err != nil {
		return reason.Malformed.Because(err.Error())
	}
	if f.agents = nil; len(f.signatures) > 0 && f.text.hasAgent {
		f.agents = agentFieldOf(f.text.agent)
	}
	return passed
}

// join makes one line of a field. It is small enough to be inlined, which strings.Join is not.
func join(lines []string) string {
	if len(lines) == 1 {
		return lines[0]
	}
	return strings.Join(lines, ", ")
}

func size(lines []string) (n int) {
	for _, line := range lines {
		n += len(line)
	}
	return n
}
