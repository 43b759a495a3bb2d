package streamdml.example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.function.Supplier;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import streamdml.example.MetricSubscriber.Revision;

/** Sends each point on mapped, or else as it came with the reason. Both name the revision. */
final class Mapper extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
  static final String MAPPED = "mapped";
  static final String REJECTED = "rejected";

  private final Supplier<Revision> latest;

  Mapper(Supplier<Revision> latest) {
    this.latest = latest;
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    Revision revision = latest.get(); // Once, so that the header and the numbers agree.
    set(record.headers(), "revision", Long.toString(revision.number()));
    byte[] mapped;
    try {
      mapped = map(revision.metric(), record.value());
    } catch (IllegalArgumentException error) {
      set(record.headers(), "reason", error.getMessage());
      context().forward(record, REJECTED);
      return;
    }
    context().forward(record.withValue(mapped), MAPPED);
  }

  private static byte[] map(Metric metric, byte[] point) {
    // A tombstone stays one, so that an index downstream can delete its item.
    return point == null ? null : Arrays.toString(metric.transform(point)).getBytes(UTF_8);
  }

  private static void set(Headers headers, String name, String value) {
    headers.remove(name).add(name, value.getBytes(UTF_8));
  }
}
