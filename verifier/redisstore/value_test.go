package redisstore

import "testing"

func FuzzValue(f *testing.F) {
	u := use(1)
	f.Add(spent)
	f.Add(newValue(&u))
	f.Fuzz(func(t *testing.T, value string) {
		if allows(value, &u) && value[8:24] != newValue(&u)[8:24] {
			t.Errorf("%q gives grace to a client that it does not name", value)
		}
	})
}
