// Package check holds the few assertions that the tests share.
package check

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

// OK stops the test unless err is nil.
func OK(t testing.TB, err error) {
	t.Helper()
	Is(t, err, nil)
}

// Is stops the test unless err matches want and its message holds each of the words.
func Is(t testing.TB, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
	for _, word := range words {
		Contains(t, err.Error(), word)
	}
}

// Contains stops the test unless text holds each of the words.
func Contains(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is missing from: %s", word, text)
		}
	}
}

// Equal stops the test unless got and want are deeply equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
