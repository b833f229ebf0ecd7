package caddyconf

// Place is where an option stands in a config, so that an error can be given its line.
type Place struct {
	Option string
	// Index counts the lines of a repeatable option, and Sub is an option in that line's block.
	Index int
	Sub   string
	// Value is one of the option's arguments.
	Value string
}

// Error is a mistake at a place.
type Error struct {
	Place
	Err error
}

func (e *Error) Error() string { return e.Option + ": " + e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// At gives err the place.
func (p Place) At(err error) error { return &Error{p, err} }
