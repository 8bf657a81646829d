package tenure

import (
	"context"
	"errors"
	"fmt"
	"log"
	"runtime/debug"
	"time"
)

func recovered(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}

func repeat(ctx context.Context, name string, turn func() error) error {
	for complaint := ""; ctx.Err() == nil; {
		switch err := turn(); {
		case err == nil || ctx.Err() != nil:
			complaint = ""
		case errors.Is(err, ErrInvalid):
			// The caller is often a go statement, which drops the result.
			log.Printf("%q will not run: %v", name, err)
			return err
		default:
			if complaint != err.Error() {
				log.Printf("%q is waiting: %v", name, err)
			}
			complaint = err.Error()
			sleep(ctx, reconnect)
		}
	}
	return nil
}

// sleep reports whether the whole span passed before ctx was done.
func sleep(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return ctx.Err() == nil
	}
}
