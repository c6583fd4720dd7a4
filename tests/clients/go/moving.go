package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.uber.org/cadence"
	"go.uber.org/cadence/activity"
	"go.uber.org/cadence/worker"
	"go.uber.org/cadence/workflow"
	"go.uber.org/zap"
)

// hasMoved says whether the test has made the file `moved`. Until then some activities never end.
func hasMoved() bool {
	_, err := os.Stat("moved")
	return err == nil
}

// step prints a line for each attempt at any activity, and returns its name.
func step(ctx context.Context, name string) (string, error) {
	info := activity.GetInfo(ctx)
	fmt.Println(info.WorkflowExecution.ID, info.WorkflowExecution.RunID, info.ActivityID, name)
	return name, nil
}

func toil(ctx context.Context) (progress string, err error) {
	if activity.HasHeartbeatDetails(ctx) && hasMoved() {
		must(step(ctx, "toil"))
		err = activity.GetHeartbeatDetails(ctx, &progress)
		return progress, err
	}
	activity.RecordHeartbeat(ctx, "halfway")
	must(step(ctx, "stop"))
	<-ctx.Done()
	return "", ctx.Err()
}

func flaky(ctx context.Context) (string, error) {
	isRetry := activity.GetInfo(ctx).Attempt > 0
	if isRetry && hasMoved() {
		return step(ctx, "retried")
	}
	must(step(ctx, map[bool]string{false: "try", true: "stop"}[isRetry]))
	return "", errors.New("not yet")
}

// journey gets as far as the stop of its kind, and returns the results of all its steps.
func journey(ctx workflow.Context, kind string, seconds int, seen []string) ([]string, error) {
	long := time.Duration(seconds) * time.Second
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ScheduleToStartTimeout: time.Hour, StartToCloseTimeout: time.Hour, HeartbeatTimeout: long,
		RetryPolicy: &cadence.RetryPolicy{
			InitialInterval: time.Second, BackoffCoefficient: 4, MaximumInterval: long,
			ExpirationInterval: time.Hour,
		},
	})
	note := func(future workflow.Future) {
		var result string
		check(future.Get(ctx, &result))
		seen = append(seen, result)
	}
	listen := func() {
		var word string
		workflow.GetSignalChannel(ctx, "word").Receive(ctx, &word)
		seen = append(seen, word)
	}
	if kind == "cron" && workflow.HasLastCompletionResult(ctx) {
		check(workflow.GetLastCompletionResult(ctx, &seen))
	}
	workflow.GetVersion(ctx, "moving", workflow.DefaultVersion, 1)
	note(workflow.ExecuteActivity(ctx, step, "first"))
	stop := func() { check(workflow.ExecuteActivity(ctx, step, "stop").Get(ctx, nil)) }
	switch kind {
	case "done", "cron":
		stop()
		return seen, nil
	case "sleep":
		nap := workflow.NewTimer(ctx, long)
		stop()
		check(nap.Get(ctx, nil))
	case "activity":
		note(workflow.ExecuteActivity(ctx, toil))
	case "retry":
		note(workflow.ExecuteActivity(ctx, flaky))
	case "signal":
		listen()
		stop()
		listen()
	case "child":
		options := workflow.ChildWorkflowOptions{
			WorkflowID:                   workflow.GetInfo(ctx).WorkflowExecution.ID + "/child",
			ExecutionStartToCloseTimeout: time.Hour,
		}
		child := workflow.ExecuteChildWorkflow(
			workflow.WithChildOptions(ctx, options), "journey", "again", seconds, seen)
		check(child.Get(ctx, &seen))
	case "again":
		if len(seen) == 3 {
			stop()
			listen()
		}
		if len(seen) < 5 {
			return nil, workflow.NewContinueAsNewError(ctx, "journey", kind, seconds, seen)
		}
	}
	note(workflow.ExecuteActivity(ctx, step, "last"))
	return seen, nil
}

// moving works for whichever server it is pointed at, until its input is closed.
func moving(address, domain string) {
	w := worker.New(dial(address), domain, "moving", worker.Options{Logger: zap.NewNop()})
	w.RegisterWorkflowWithOptions(journey, workflow.RegisterOptions{Name: "journey"})
	w.RegisterActivity(step)
	w.RegisterActivity(toil)
	w.RegisterActivity(flaky)
	check(w.Start())
	defer w.Stop()
	must(io.ReadAll(os.Stdin))
}
