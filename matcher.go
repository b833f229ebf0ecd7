package webbotauth

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/access"
	"github.com/caddy-web-bot-auth/webbotauth/internal/caddyconf"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func init() { caddy.RegisterModule(new(Matcher)) }

// Matcher matches requests that a web_bot_auth handler has verified. Each list that is given must
// hold the request's value.
//
// In a CEL expression it is `web_bot_auth()`, or `web_bot_auth('name', 'https://url', ...)`.
type Matcher struct {
	// Agents are names or URLs.
	Agents []string `json:"agents,omitempty"`
	// Operators and Purposes are those of the config or the catalog.
	Operators []string `json:"operators,omitempty"`
	Purposes  []string `json:"purposes,omitempty"`
	// Methods are the proofs that count: "signature", "mtls", "address" or "dns".
	Methods []string `json:"methods,omitempty"`

	selector *access.Selector
	labels   []label
	logger   *zap.Logger
	checked  atomic.Pointer[Handler] // the last one that was found to have all the labels
	warned   atomic.Bool
}

// CaddyModule returns the Caddy module information.
func (*Matcher) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.matchers.web_bot_auth", New: func() caddy.Module { return new(Matcher) }}
}

// compile checks what the matcher alone decides.
func (m *Matcher) compile() (err error) {
	if m.selector, err = access.ParseSelector(m.Agents); err != nil {
		return err
	}
	methods := []verifier.Method{verifier.BySignature, verifier.ByCertificate, verifier.ByAddress, verifier.ByDNS}
	for _, method := range m.Methods {
		if !slices.Contains(methods, verifier.Method(method)) {
			return caddyconf.Place{Option: "method"}.At(fmt.Errorf("%q is not signature, mtls, address or dns", method))
		}
	}
	m.labels = nil
	for kind, values := range map[string][]string{"name": m.selector.Names(), "operator": m.Operators, "purpose": m.Purposes} {
		for _, value := range values {
			m.labels = append(m.labels, label{kind, value})
		}
	}
	for _, entry := range m.Agents {
		if kind, value, _ := strings.Cut(entry, "="); kind == "operator" || kind == "purpose" {
			m.labels = append(m.labels, label{kind, value})
		}
	}
	return nil
}

// Provision fails if the matcher asks for a name, an operator or a purpose that no handler has.
func (m *Matcher) Provision(ctx caddy.Context) error {
	keystore, err := keystoreOf(ctx)
	if err != nil {
		return err
	}
	if err := m.compile(); err != nil {
		return err
	}
	for _, l := range m.labels {
		if err := keystore.checkLabel(ctx, l); err != nil {
			return err
		}
	}
	m.logger = keystore.logger
	return nil
}

// MatchWithError never returns an error.
func (m *Matcher) MatchWithError(r *http.Request) (bool, error) {
	res := resultOf(r)
	if res == nil {
		m.warnOnce("a web_bot_auth matcher ran before any web_bot_auth handler, so it cannot match")
		return false, nil
	}
	if m.checked.Load() != res.handler && !m.warned.Load() {
		m.checkLabelsOf(res.handler)
	}
	if !res.verdict.Verified() {
		return false, nil
	}
	// A URL stands for its bot, whichever proof that offered.
	v := *res.verdict
	if bot := res.handler.verifier.Bot(v.Name); bot != nil {
		v.Agent = bot.URL
	}
	return m.selector.Selects(&v) && accepts(m.Operators, v.Operator) && accepts(m.Purposes, v.Purpose) && accepts(m.Methods, string(v.Method)), nil
}

func accepts(list []string, value string) bool { return len(list) == 0 || slices.Contains(list, value) }

func (m *Matcher) checkLabelsOf(h *Handler) {
	for _, l := range m.labels {
		if !l.in(h.verifier.Bots()) {
			m.warnOnce(fmt.Sprintf("a web_bot_auth matcher asks for the %s %q, which the handler that ran does not have", l.kind, l.value))
		}
	}
	m.checked.Store(h)
}

func (m *Matcher) warnOnce(message string) {
	if !m.warned.Swap(true) {
		m.logger.Warn(message)
	}
}

// CELLibrary is called on an unprovisioned matcher, for every expression in any config.
func (*Matcher) CELLibrary(ctx caddy.Context) (cel.Library, error) {
	const macro, function = "web_bot_auth", "web_bot_auth_request_list"
	library, err := caddyhttp.CELMatcherImpl(macro, function, []*cel.Type{cel.ListType(cel.StringType)},
		func(arguments ref.Val) (caddyhttp.RequestMatcherWithError, error) {
			agents, err := arguments.ConvertToNative(reflect.TypeFor[[]string]())
			if err != nil {
				return nil, err
			}
			m := &Matcher{Agents: agents.([]string)}
			return m, m.Provision(ctx)
		})
	if err != nil {
		return nil, err
	}
	// This replaces Caddy's macro, which needs an argument, and takes placeholders, for which it
	// would make a new matcher on each request.
	expand := cel.GlobalVarArgMacro(macro, func(f cel.MacroExprFactory, _ ast.Expr, arguments []ast.Expr) (ast.Expr, *common.Error) {
		for _, argument := range arguments {
			if _, ok := argument.AsLiteral().(types.String); !ok {
				return nil, f.NewError(argument.ID(), "web_bot_auth takes names and URLs in quotes")
			}
		}
		return f.NewCall(function, f.NewIdent(caddyhttp.CELRequestVarName), f.NewList(arguments...)), nil
	})
	return caddyhttp.NewMatcherCELLibrary(append(library.CompileOptions(), cel.Macros(expand)), library.ProgramOptions()), nil
}

var (
	_ caddy.Provisioner                 = (*Matcher)(nil)
	_ caddyhttp.RequestMatcherWithError = (*Matcher)(nil)
	_ caddyhttp.CELLibraryProducer      = (*Matcher)(nil)
)
