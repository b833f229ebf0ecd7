// Package integration tests the plugin from outside, through a real Caddy: in the test's own process,
// one at a time, or as a child. It is a module of its own, so that what only these tests need stays
// out of the builds of the plugin's users.
package integration
