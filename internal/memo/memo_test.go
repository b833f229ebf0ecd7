package memo

import "testing"

func TestMemoIsBoundedAndNeverWrong(t *testing.T) {
	m := New[int, *int](64)
	for i := range 1000 {
		if m.Put(i, new(-i)); *m.Get(i) != -i {
			t.Fatalf("%d was not remembered", i)
		}
	}
	held := 0
	for i := range 2000 {
		if value := m.Get(i); value != nil {
			if held++; *value != -i {
				t.Errorf("%d gave %d", i, *value)
			}
		}
	}
	if held != 64 {
		t.Errorf("%d entries are held", held)
	}
}

func TestEqualHashesAreNotEnough(t *testing.T) {
	m := New[int, *int](4)
	hash, slot, _ := m.find(1)
	if slot.Store(&entry[int, *int]{hash, 2, new(2)}); m.Get(1) != nil {
		t.Error("another key's value was returned")
	}
}
