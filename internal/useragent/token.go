// Package useragent finds the product tokens by which bots name themselves in a User-Agent header.
//
// A token matches whole and in any letter case. It starts the header or follows a space, ";" or "(",
// and it does not follow the word "like". A token that ends in "/" needs that slash in the header,
// and one that ends in "*" matches any word that starts with it.
package useragent

import (
	"fmt"
	"strings"
)

// A shorter token would match the pieces of a browser's header, such as "NT" and "OS".
const minToken, maxToken = 3, 64

// CheckToken returns an error that says why text cannot be a token.
func CheckToken(token string) error {
	bare := Bare(token)
	if len(bare) < minToken || len(bare) > maxToken {
		return fmt.Errorf("token %.80q must have %d to %d characters; give the bot's name alone, such as Googlebot", token, minToken, maxToken)
	}
	for _, r := range bare {
		if !isAlphanumeric(r) && !strings.ContainsRune("-_.! /", r) {
			return fmt.Errorf("token %q cannot hold %q; give the bot's name alone, such as Googlebot", token, r)
		}
	}
	if !isAlphanumeric(rune(bare[0])) && bare[0] != '_' {
		return fmt.Errorf("token %q cannot start with %q", token, bare[0])
	}
	if last := bare[len(bare)-1]; last == ' ' || last == '/' {
		return fmt.Errorf("token %q has a stray %q at its end", token, last)
	}
	return nil
}

// Bare returns the token without its final "/" or "*", as robots.txt names it.
func Bare(token string) string {
	if strings.HasSuffix(token, "/") || strings.HasSuffix(token, "*") {
		return token[:len(token)-1]
	}
	return token
}

// Key returns the bare token in lower case. Two tokens clash if their keys are equal.
func Key(token string) string {
	return strings.ToLower(Bare(token))
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}
