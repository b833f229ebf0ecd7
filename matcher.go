package webbotauth

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

func init() { caddy.RegisterModule(new(Matcher)) }

// Matcher matches requests that a web_bot_auth handler has verified. Each list that is given must
// hold the request's value.
//
// In a CEL expression it is `web_bot_auth()`, or `web_bot_auth('name', 'https://url', ...)`.
type Matcher struct {
	// Agents are names or URLs.
	Agents    []string `json:"agents,omitempty"`
	Operators []string `json:"operators,omitempty"`
	Purposes  []string `json:"purposes,omitempty"`

	selector *selector
	labels   []label
	logger   *zap.Logger
	warned   atomic.Bool
}

// CaddyModule returns the Caddy module information.
func (*Matcher) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.matchers.web_bot_auth", New: func() caddy.Module { return new(Matcher) }}
}

// Provision leaves the check of the matcher's labels to the keystore's start, when all handlers are known.
func (m *Matcher) Provision(ctx caddy.Context) error {
	keystore, err := keystoreOf(ctx)
	if err != nil {
		return err
	}
	if m.selector, err = parseSelector(m.Agents); err != nil {
		return err
	}
	for kind, values := range map[string][]string{"name": m.selector.names, "operator": m.Operators, "purpose": m.Purposes} {
		for _, value := range values {
			m.labels = append(m.labels, label{kind, value})
		}
	}
	m.logger = keystore.logger
	keystore.expected = append(keystore.expected, m.labels...)
	return nil
}

func (k *Keystore) checkExpected() error {
	for _, l := range k.expected {
		if !slices.ContainsFunc(k.policies, func(p *policy) bool { return p.labels[l] }) {
			return fmt.Errorf("a web_bot_auth matcher asks for the %s %q, which no web_bot_auth handler has; a handler that lists agents of its own needs the catalog option for the built-in ones", l.kind, l.value)
		}
	}
	return nil
}

// MatchWithError never returns an error.
func (m *Matcher) MatchWithError(r *http.Request) (bool, error) {
	res := resultOf(r)
	if res == nil {
		m.warnOnce("a web_bot_auth matcher ran before any web_bot_auth handler, so it cannot match")
		return false, nil
	}
	for _, l := range m.labels {
		if !m.warned.Load() && !res.handler.policy.labels[l] {
			m.warnOnce(fmt.Sprintf("a web_bot_auth matcher asks for the %s %q, which the handler that ran does not have", l.kind, l.value))
		}
	}
	v := res.verdict
	return v.Verified() && m.selector.selects(v.Name, v.Agent) &&
		(len(m.Operators) == 0 || slices.Contains(m.Operators, v.Operator)) &&
		(len(m.Purposes) == 0 || slices.Contains(m.Purposes, v.Purpose)), nil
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
