package textfile

import (
	"bytes"
	"encoding/pem"
	"errors"
	"regexp"
)

// lineBreak also takes the indentation and blank lines that encoding/pem does not accept.
var lineBreak = regexp.MustCompile(`\s*[\r\n]\s*`)

// PEM returns all blocks in text. Unlike [pem.Decode], it does not pass over a damaged one.
func PEM(text []byte) ([]*pem.Block, error) {
	rest := lineBreak.ReplaceAll(bytes.TrimSpace(text), []byte("\n"))
	blocks := make([]*pem.Block, bytes.Count(rest, []byte("-----BEGIN")))
	for i := range blocks {
		if blocks[i], rest = pem.Decode(rest); blocks[i] == nil {
			return nil, errors.New("a PEM block is damaged or cut short")
		}
	}
	return blocks, nil
}
