package edtable

import "filippo.io/edwards25519/field"

func invert(z *field.Element) field.Element {
	return *new(field.Element).Invert(z)
}
