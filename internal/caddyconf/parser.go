// Package caddyconf holds what the project's Caddy modules share in handling their config: a
// Caddyfile parser that gives each mistake its line, and state that outlives a reload.
package caddyconf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// Parser reads Caddyfile blocks from a table of their options. It remembers where each option
// stood, so that a mistake found later still gets its file and line.
type Parser struct {
	*caddyfile.Dispenser
	tokens  map[Place]caddyfile.Token
	current Place // of the option that is being read
}

// Option reads one line of a block.
type Option struct {
	// Parse is called with the dispenser on the option's name.
	Parse func() error
	// Repeatable options may stand on several lines.
	Repeatable bool
	// joined is set if those lines add to one list, and so have one place.
	joined bool
}

// Options are those of one block, by name.
type Options map[string]Option

// NewParser returns a parser for the directive that d is about to give.
func NewParser(d *caddyfile.Dispenser) *Parser {
	return &Parser{Dispenser: d, tokens: map[Place]caddyfile.Token{}}
}

// Directive reads a name with no arguments, and its block.
func (p *Parser) Directive(table Options) error {
	p.Next()
	p.tokens[Place{}] = p.Token()
	return p.WithBlock(p.Args("its options in a block"), table)
}

// WithBlock reads the rest of a line, and any block that follows.
func (p *Parser) WithBlock(line Option, table Options) error {
	if err := line.Parse(); err != nil {
		return err
	}
	return p.Block(table)
}

// Block reads a block, if one follows.
func (p *Parser) Block(table Options) error {
	parent, seen := p.current, map[string]int{}
	defer func() { p.current = parent }()
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		name := p.Val()
		option, known := table[name]
		switch {
		case !known:
			return p.Errf("unknown option %q; expected one of %s", name, strings.Join(slices.Sorted(maps.Keys(table)), ", "))
		case seen[name] > 0 && !option.Repeatable:
			return p.Errf("option %s is repeated", name)
		case parent.Option != "":
			p.current = Place{Option: parent.Option, Index: parent.Index, Sub: name}
		case option.joined:
			p.current = Place{Option: name}
		default:
			p.current = Place{Option: name, Index: seen[name]}
		}
		p.tokens[p.current] = p.Token()
		seen[name]++
		if err := option.Parse(); err != nil {
			return err
		}
	}
	return nil
}

// Locate adds the file and line of the option that err is about. It returns nil for nil.
func (p *Parser) Locate(err error) error {
	if err == nil {
		return nil
	}
	var place Place
	if located, ok := errors.AsType[*Error](err); ok {
		place = located.Place
	}
	d := caddyfile.NewDispenser([]caddyfile.Token{p.nearest(place)})
	d.Next()
	return d.WrapErr(err)
}

// nearest returns the token of the place, or else of whatever encloses it.
func (p *Parser) nearest(place Place) caddyfile.Token {
	for _, candidate := range []Place{place, {place.Option, place.Index, place.Sub, ""}, {place.Option, place.Index, "", ""}} {
		if token, ok := p.tokens[candidate]; ok {
			return token
		}
	}
	return p.tokens[Place{}]
}

// Args takes exactly one argument for each target. No error repeats one, as it may be a password.
func (p *Parser) Args(usage string, targets ...*string) Option {
	return p.SomeArgs(usage, len(targets), targets...)
}

// SomeArgs is like Args, but needs only the first required arguments.
func (p *Parser) SomeArgs(usage string, required int, targets ...*string) Option {
	return Option{Parse: func() error {
		name, values := p.Val(), p.RemainingArgs()
		if len(values) < required || len(values) > len(targets) || slices.Contains(values, "") {
			return p.Errf("%s takes %s", name, usage)
		}
		for i, value := range values {
			*targets[i] = value
		}
		return nil
	}}
}

// Flag takes no arguments.
func (p *Parser) Flag(target *bool) Option {
	return Option{Parse: func() error {
		*target = true
		return p.Args("no arguments").Parse()
	}}
}

// List takes one or more arguments.
func (p *Parser) List(target *[]string) Option {
	return Option{Parse: func() error {
		name, values := p.Val(), p.RemainingArgs()
		if len(values) == 0 || slices.Contains(values, "") {
			return p.Errf("%s takes one or more arguments", name)
		}
		for _, value := range values {
			p.tokens[Place{p.current.Option, p.current.Index, p.current.Sub, value}] = p.Token()
		}
		*target = append(*target, values...)
		return nil
	}}
}

// Lists is like List, but the option may be repeated to add to the list.
func (p *Parser) Lists(target *[]string) Option {
	return Option{Parse: p.List(target).Parse, Repeatable: true, joined: true}
}

// Value takes one argument, and gives it to set.
func (p *Parser) Value(usage string, set func(string) error) Option {
	return Option{Parse: func() error {
		name, text := p.Val(), ""
		if err := p.Args(usage, &text).Parse(); err != nil {
			return err
		}
		if err := set(text); err != nil {
			return p.Errf("%s: %v", name, err)
		}
		return nil
	}}
}

// Duration refuses zero, which in JSON means the default.
func (p *Parser) Duration(target *caddy.Duration) Option {
	return p.Value("<duration>", func(text string) error {
		d, err := caddy.ParseDuration(text)
		if err != nil || d <= 0 {
			return fmt.Errorf("%q is not a positive duration such as 30s or 24h", text)
		}
		*target = caddy.Duration(d)
		return nil
	})
}

// Each adds one element to the list for each line of the option.
func Each[T any](list *[]T, parse func(*T) error) Option {
	return Option{Repeatable: true, Parse: func() error {
		var element T
		if err := parse(&element); err != nil {
			return err
		}
		*list = append(*list, element)
		return nil
	}}
}
