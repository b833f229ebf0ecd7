package webbotauth

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// parser reads Caddyfile blocks from a table of their options. It remembers where each option
// stood, so that a mistake found later still gets its file and line.
type parser struct {
	*caddyfile.Dispenser
	tokens map[place]caddyfile.Token
	parent place // of the option whose block is being read
}

type option struct {
	parse      func() error // with the dispenser on the option's name
	repeatable bool
}

type options map[string]option

func newParser(d *caddyfile.Dispenser) *parser {
	return &parser{Dispenser: d, tokens: map[place]caddyfile.Token{}}
}

// directive reads a name with no arguments, and its block.
func (p *parser) directive(table options) error {
	p.Next()
	p.tokens[place{}] = p.Token()
	return p.withBlock(p.args("its options in a block"), table)
}

func (p *parser) withBlock(line option, table options) error {
	if err := line.parse(); err != nil {
		return err
	}
	return p.block(table)
}

func (p *parser) block(table options) error {
	parent, seen := p.parent, map[string]int{}
	defer func() { p.parent = parent }()
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		name := p.Val()
		o, known := table[name]
		if !known {
			return p.Errf("unknown option %q; expected one of %s", name, strings.Join(slices.Sorted(maps.Keys(table)), ", "))
		}
		if seen[name] > 0 && !o.repeatable {
			return p.Errf("option %s is repeated", name)
		}
		p.parent = place{name, seen[name], ""}
		if parent.option != "" {
			p.parent = place{parent.option, parent.index, name}
		}
		p.tokens[p.parent] = p.Token()
		seen[name]++
		if err := o.parse(); err != nil {
			return err
		}
	}
	return nil
}

// locate adds the file and line of the option that err is about.
func (p *parser) locate(err error) error {
	if err == nil {
		return nil
	}
	token := p.tokens[place{}]
	if located, ok := errors.AsType[*optionError](err); ok {
		if t, ok := p.tokens[located.place]; ok {
			token = t
		}
	}
	d := caddyfile.NewDispenser([]caddyfile.Token{token})
	d.Next()
	return d.WrapErr(err)
}

// args takes exactly one argument for each target. No error repeats one, as it may be a password.
func (p *parser) args(usage string, targets ...*string) option {
	return option{parse: func() error {
		name, values := p.Val(), p.RemainingArgs()
		if len(values) != len(targets) || slices.Contains(values, "") {
			return p.Errf("%s takes %s", name, usage)
		}
		for i, target := range targets {
			*target = values[i]
		}
		return nil
	}}
}

func (p *parser) flag(target *bool) option {
	return option{parse: func() error {
		*target = true
		return p.args("no arguments").parse()
	}}
}

func (p *parser) list(target *[]string) option {
	return option{parse: func() error {
		name, values := p.Val(), p.RemainingArgs()
		if len(values) == 0 || slices.Contains(values, "") {
			return p.Errf("%s takes one or more arguments", name)
		}
		*target = append(*target, values...)
		return nil
	}}
}

func (p *parser) value(usage string, set func(string) error) option {
	return option{parse: func() error {
		name, text := p.Val(), ""
		if err := p.args(usage, &text).parse(); err != nil {
			return err
		}
		if err := set(text); err != nil {
			return p.Errf("%s: %v", name, err)
		}
		return nil
	}}
}

// duration refuses zero, which in JSON means the default.
func (p *parser) duration(target *caddy.Duration) option {
	return p.value("<duration>", func(text string) error {
		d, err := caddy.ParseDuration(text)
		if *target = caddy.Duration(d); err != nil || d <= 0 {
			return fmt.Errorf("%q is not a positive duration such as 30s or 24h", text)
		}
		return nil
	})
}

// repeatable adds one element to the list for each line.
func repeatable[T any](list *[]T, parse func(*T) error) option {
	return option{repeatable: true, parse: func() error {
		var element T
		err := parse(&element)
		*list = append(*list, element)
		return err
	}}
}
