import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from "prom-client";

export type { Counter, Histogram };
type Labels = Record<string, string>;

const SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

/** One program's Prometheus metrics. Every name gets the prefix `berth_`. */
export class Metrics {
  private readonly registry = new Registry();
  readonly contentType: string = this.registry.contentType;

  constructor() {
    // The default sampling of event-loop delay wakes an idle process a hundred times a second.
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 200 });
  }

  counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name: `berth_${name}`, help, labelNames, registers: [this.registry] });
  }

  seconds(name: string, help: string, labelNames: string[]): Histogram {
    return new Histogram({ name: `berth_${name}`, help, labelNames, buckets: SECONDS, registers: [this.registry] });
  }

  /** A gauge that is read afresh at each scrape, so that no series outlives its subject. */
  gauge(name: string, help: string, labelNames: string[], read: () => [Labels, number][]): void {
    new Gauge({
      name: `berth_${name}`,
      help,
      labelNames,
      registers: [this.registry],
      collect() {
        this.reset();
        for (const [labels, value] of read()) this.set(labels, value);
      },
    });
  }

  render(): Promise<string> {
    return this.registry.metrics();
  }
}
