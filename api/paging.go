package api

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/lockengine"
)

const usualPage, maxPage = 100, 1000

func errCursor() error {
	return lockengine.Errorf(lockengine.Invalid, "the cursor is not one that this list gave; send next_cursor as it came")
}

// A cursor among locks names the last lease of a page: its number, and its queue
// if it waits. An offset would skip rows whenever the head of a queue is granted.
func lockCursor(number int64, queue lockengine.QueueKey) string {
	return base64.RawURLEncoding.EncodeToString([]byte(strconv.FormatInt(number, 10) + " " + string(queue)))
}

// pageOfLocks returns the holders and then the waiters that follow the cursor.
func pageOfLocks(list admin.Listing, cursor string, limit int) (page admin.Listing, next string, err error) {
	if cursor != "" {
		if list, err = locksAfter(list, cursor); err != nil {
			return admin.Listing{}, "", err
		}
	}
	switch waiters := limit - len(list.Holders); {
	case waiters >= len(list.Waiters):
	case waiters > 0:
		list.Waiters = list.Waiters[:waiters]
		next = lockCursor(list.Waiters[waiters-1].Number, list.Waiters[waiters-1].At)
	default:
		list.Holders, list.Waiters = list.Holders[:limit], nil
		next = lockCursor(list.Holders[limit-1].Number, "")
	}
	return list, next, nil
}

func locksAfter(list admin.Listing, cursor string) (admin.Listing, error) {
	text, err := base64.RawURLEncoding.DecodeString(cursor)
	digits, key, _ := strings.Cut(string(text), " ")
	number, numberErr := strconv.ParseInt(digits, 10, 64)
	if err != nil || numberErr != nil {
		return list, errCursor()
	}
	queue := lockengine.QueueKey(key)
	list.Holders = slices.DeleteFunc(list.Holders, func(h admin.Holder) bool { return queue != "" || h.Number <= number })
	if i := slices.IndexFunc(list.Waiters, func(w admin.Waiter) bool { return w.Number == number && w.At == queue }); i >= 0 {
		list.Waiters = list.Waiters[i+1:]
	} else {
		// That waiter has left. A queue is oldest first, but for requests that came from another table.
		list.Waiters = slices.DeleteFunc(list.Waiters, func(w admin.Waiter) bool { return w.At < queue || w.At == queue && w.Number <= number })
	}
	return list, nil
}
