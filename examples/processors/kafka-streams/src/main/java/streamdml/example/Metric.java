package streamdml.example;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.time.temporal.ChronoUnit.MICROS;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.text.Normalizer;
import java.time.DateTimeException;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.time.format.DateTimeFormatterBuilder;
import java.time.format.ResolverStyle;
import java.time.temporal.ChronoField;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/**
 * A streamdml metric, read from its file as docs/formats.md specifies. It is immutable, and needs
 * only Jackson. A file or a point that cannot be used raises {@link IllegalArgumentException}.
 */
public final class Metric {
  private static final double LARGEST_VALUE = 1e150;
  private static final double DAY = 86_400;
  private static final String NUMBER = "[-+]?(\\d+(\\.\\d*)?|\\.\\d+)([eE][-+]?\\d+)?";
  private static final Set<String> MISSING =
      Set.of("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "nat", "null", "?", "\\n");
  private static final DateTimeFormatter ISO_TIME =
      new DateTimeFormatterBuilder()
          .append(DateTimeFormatter.ISO_LOCAL_DATE)
          .optionalStart()
          .appendLiteral('T')
          .append(DateTimeFormatter.ISO_LOCAL_TIME)
          .appendPattern("[XXX][X]")
          .optionalEnd()
          .parseDefaulting(ChronoField.HOUR_OF_DAY, 0)
          .parseDefaulting(ChronoField.OFFSET_SECONDS, 0)
          .toFormatter()
          .withResolverStyle(ResolverStyle.STRICT);
  private static final JsonMapper JSON =
      JsonMapper.builder()
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS) // Python writes NaN.
          .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
          .build();

  private final double[] components; // Row by row.
  private final double[] center;
  private final int rank;
  private final List<JsonNode> names; // Null for plain vectors.
  private final JsonNode categories;
  private final JsonNode times;
  private final boolean normalize;
  private final boolean sparse;

  /** Verifies and reads a metric file, such as the value of a published record. */
  public static Metric fromBytes(byte[] file) {
    long length = file.length < 8 ? -1 : ByteBuffer.wrap(file).order(LITTLE_ENDIAN).getLong();
    require(0 <= length && length <= file.length - 8, "not a metric file, or it is cut off");
    int start = 8 + (int) length;
    JsonNode header = parse(Arrays.copyOfRange(file, 8, start));
    JsonNode entry = header.path("__metadata__").path("streamdml");
    require(entry.isTextual(), "not a metric file: it has no streamdml metadata");
    JsonNode metadata = parse(entry.textValue().getBytes(UTF_8));

    verifyChecksum(file, start, metadata.path("checksum").asText());
    JsonNode kind = metadata.path("kind");
    require("mahalanobis".equals(kind.textValue()), "not a metric file: its kind is %s", kind);
    JsonNode version = metadata.path("format_version");
    require(
        Set.of(1.0, 2.0, 3.0).contains(version.doubleValue()),
        "format version %s is unknown: this reads 1 to 3",
        version);
    require(!metadata.has("words"), "this metric maps words, which this reader cannot");
    return new Metric(metadata, header, ByteBuffer.wrap(file, start, file.length - start).slice());
  }

  private Metric(JsonNode metadata, JsonNode header, ByteBuffer data) {
    JsonNode shape = header.path("components").path("shape");
    rank = shape.path(0).intValue();
    int width = shape.path(1).intValue();
    components = tensor(header, data, "components", rank, width);
    center = tensor(header, data, "center", width);
    names = names(metadata.path("feature_names"), width);
    categories = metadata.path("categories");
    times = metadata.path("times");
    require(metadata.path("normalize").isBoolean(), "normalize must be true or false");
    normalize = metadata.path("normalize").booleanValue();
    boolean hasSparse = metadata.path("format_version").doubleValue() >= 2;
    require(!hasSparse || metadata.path("sparse").isBoolean(), "sparse must be true or false");
    sparse = hasSparse && metadata.path("sparse").booleanValue();
    require(
        !sparse || (!normalize && Arrays.stream(center).allMatch(value -> value == 0)),
        "a sparse metric has its centre at 0, and takes no normalize");
  }

  /** Maps a point in JSON: an array, an object of features, or {"$f32": "..."}. */
  public double[] transform(byte[] json) {
    JsonNode point = parse(json);
    require(point.isContainerNode(), "a point is an object or an array of numbers");
    if (point.isArray()) {
      return transform(fromArray(point));
    }
    return transform(point.has("$f32") ? fromFloats(point.get("$f32")) : fromObject(encode(point)));
  }

  /**
   * Returns L(x - center), for values in the order of the features. NaN means missing. A sparse
   * metric scales the result to length 1.
   */
  public double[] transform(double[] x) {
    int width = center.length;
    require(x.length == width, "a vector of length %d does not fit %d features", x.length, width);
    for (double value : x) {
      if (Math.abs(value) > LARGEST_VALUE) {
        throw new IllegalArgumentException(value + " is too large: the limit is " + LARGEST_VALUE);
      }
    }
    double length = normalize ? length(x) : 1;
    require(length > 0, "a vector of length zero has no direction to compare by cosine");

    double[] offsets = new double[width];
    Arrays.setAll(offsets, j -> Double.isNaN(x[j]) ? 0 : x[j] / length - center[j]);
    double[] mapped = new double[rank];
    int[] nonZeros = IntStream.range(0, width).filter(j -> offsets[j] != 0).toArray();
    for (int i = 0; i < rank; i++) {
      for (int j : nonZeros) {
        mapped[i] += components[i * width + j] * offsets[j];
      }
    }
    double size = sparse ? length(mapped) : 0;
    return size > 0 ? Arrays.stream(mapped).map(value -> value / size).toArray() : mapped;
  }

  // Points

  private static double length(double[] x) {
    // A sum of squares would round tiny values to zero.
    return Arrays.stream(x).filter(value -> !Double.isNaN(value)).reduce(0, Math::hypot);
  }

  private static double[] fromArray(JsonNode point) {
    return IntStream.range(0, point.size()).mapToDouble(j -> number(point.get(j), j)).toArray();
  }

  /** Replaces each column of categories, tags or times by its features. */
  private JsonNode encode(JsonNode point) {
    ObjectNode encoded = point.deepCopy();
    for (Map.Entry<String, JsonNode> column : categories.properties()) {
      if (point.has(column.getKey())) {
        JsonNode cell = encoded.remove(column.getKey());
        List<String> given = new ArrayList<>();
        for (JsonNode each : cell.isArray() ? cell : List.of(cell)) {
          require(each.isTextual() || !cell.isArray(), "tags are texts");
          given.add(category(each));
        }
        boolean isMissing = !cell.isArray() && given.contains("");
        boolean isWords = sparse && cell.isTextual() && given.get(0).contains(" ");
        for (JsonNode known : column.getValue()) {
          isWords &= !given.contains(known.asText());
          double value = isMissing ? Double.NaN : given.contains(known.asText()) ? 1 : 0;
          encoded.put(column.getKey() + "=" + known.asText(), value);
        }
        require(!isWords, "the words of a text can be mapped only in Python");
      }
    }
    for (JsonNode column : times) {
      JsonNode cell = encoded.remove(column.asText());
      if (cell != null && !isMissing(cell)) {
        putTime(encoded, column.asText() + ":", time(cell));
      }
    }
    return encoded;
  }

  private static void putTime(ObjectNode point, String prefix, OffsetDateTime time) {
    double utc = time.toEpochSecond() + time.getNano() / 1000 / 1e6;
    double local = utc + time.getOffset().getTotalSeconds();
    double day = 2 * Math.PI * (local - DAY * Math.floor(local / DAY)) / DAY;
    double years = local / DAY / 365.2425;
    double year = 2 * Math.PI * (years - Math.floor(years));
    point.put(prefix + "days", utc / DAY);
    point.put(prefix + "weekday", time.getDayOfWeek().ordinal());
    point.put(prefix + "day_sin", Math.sin(day)).put(prefix + "day_cos", Math.cos(day));
    point.put(prefix + "year_sin", Math.sin(year)).put(prefix + "year_cos", Math.cos(year));
  }

  private static OffsetDateTime time(JsonNode value) {
    boolean isDate = value.isNumber() && value.asDouble() >= 19000101 && value.asDouble() <= 21001231;
    require(!isDate, "write the date %s as ISO 8601 does, with hyphens", value);
    if (value.isNumber() || value.asText().matches("\\d{9,}(\\.\\d*)?")) {
      double seconds = value.asDouble();
      require(Math.abs(seconds) < 1e20, "%s is not a time", value);
      while (Math.abs(seconds) >= 1e11) {
        seconds /= 1000;
      }
      return Instant.EPOCH.plus(Math.round(seconds * 1e6), MICROS).atOffset(ZoneOffset.UTC);
    }
    try {
      return OffsetDateTime.parse(value.asText().strip().replace(' ', 'T'), ISO_TIME);
    } catch (DateTimeException error) {
      throw new IllegalArgumentException(value + " is not a time", error);
    }
  }

  private static boolean isMissing(JsonNode value) {
    return value.isNull()
        || value.isMissingNode()
        || Double.isNaN(value.doubleValue())
        || value.isTextual() && MISSING.contains(value.asText().strip().toLowerCase(Locale.ROOT));
  }

  /** Spells a category one way, whether it came as text or as a number. Missing is empty. */
  private static String category(JsonNode value) {
    require(value.isValueNode(), "a category is a text or a number");
    if (value.isNull() || Double.isNaN(value.doubleValue())) {
      return "";
    }
    String text = value.isBoolean() ? (value.booleanValue() ? "True" : "False") : value.asText();
    return Normalizer.normalize(text.strip(), Normalizer.Form.NFC)
        .replaceFirst("^(-?\\d+)\\.0+$", "$1");
  }

  private double[] fromObject(JsonNode point) {
    require(names != null || point.isEmpty(), "this metric has no feature names: send an array");
    double[] x = new double[center.length];
    Arrays.setAll(
        x,
        j ->
            names != null && names.get(j).isTextual()
                ? number(point.path(names.get(j).textValue()), names.get(j))
                : Double.NaN);
    return x;
  }

  private static double[] fromFloats(JsonNode base64) {
    String problem = "$f32 must be the base64 of little-endian 4-byte floats";
    require(base64.isTextual() && base64.textValue().length() % 4 == 0, problem);
    ByteBuffer bytes;
    try {
      bytes = ByteBuffer.wrap(Base64.getDecoder().decode(base64.textValue())).order(LITTLE_ENDIAN);
    } catch (IllegalArgumentException error) {
      throw new IllegalArgumentException(problem, error);
    }
    require(bytes.limit() % 4 == 0, problem);
    return IntStream.range(0, bytes.limit() / 4).mapToDouble(j -> bytes.getFloat(4 * j)).toArray();
  }

  private static double number(JsonNode value, Object feature) {
    boolean isNamed = feature instanceof JsonNode; // Only an object may have numbers as text.
    if (isMissing(value) && (isNamed || !value.isTextual())) {
      return Double.NaN;
    }
    if (isNamed && value.isTextual() && value.asText().strip().matches(NUMBER)) {
      return Double.parseDouble(value.asText());
    }
    require(value.isNumber() || value.isBoolean(), "feature %s is not a number", feature);
    return value.asDouble();
  }

  // The file

  private static void verifyChecksum(byte[] file, int headerEnd, String checksum) {
    String problem = "the file is cut off or was altered: its checksum does not match";
    // Latin-1 has one character a byte, so this is a position in the file.
    int at = new String(file, 0, headerEnd, ISO_8859_1).indexOf(checksum);
    require(checksum.length() == 64 && at >= 0, problem);
    byte[] blank = file.clone();
    Arrays.fill(blank, at, at + 64, (byte) '0');
    try {
      byte[] digest = MessageDigest.getInstance("SHA-256").digest(blank);
      require(HexFormat.of().formatHex(digest).equals(checksum), problem);
    } catch (NoSuchAlgorithmException error) {
      throw new AssertionError("every Java has SHA-256", error);
    }
  }

  private static double[] tensor(JsonNode header, ByteBuffer data, String name, int... shape) {
    JsonNode tensor = header.path(name);
    require(
        tensor.path("dtype").asText().equals("F64")
            && tensor.path("shape").equals(JSON.valueToTree(shape))
            && Arrays.stream(shape).allMatch(size -> size >= 0),
        "%s is missing, or is not an F64 tensor of the right shape",
        name);
    long count = Arrays.stream(shape).asLongStream().reduce(1, (a, b) -> a * b);
    long begin = tensor.path("data_offsets").path(0).asLong(-1);
    long end = tensor.path("data_offsets").path(1).asLong(-1);
    require(
        0 <= begin && begin <= end && end <= data.limit() && end - begin == 8.0 * count,
        "the offsets of %s do not fit its shape and the file",
        name);
    double[] values = new double[(int) count];
    data.slice((int) begin, 8 * values.length).order(LITTLE_ENDIAN).asDoubleBuffer().get(values);
    require(Arrays.stream(values).allMatch(Double::isFinite), "%s must be finite", name);
    return values;
  }

  private static List<JsonNode> names(JsonNode listed, int width) {
    if (listed.isNull()) {
      return null;
    }
    List<JsonNode> names = new ArrayList<>();
    listed.forEach(names::add);
    require(
        listed.isArray() && names.size() == width && Set.copyOf(names).size() == width,
        "feature_names must be null, or %d distinct names",
        width);
    return names;
  }

  private static JsonNode parse(byte[] json) {
    try {
      return JSON.readTree(json);
    } catch (IOException error) {
      String reason =
          error instanceof JsonProcessingException known
              ? known.getOriginalMessage()
              : error.getMessage();
      throw new IllegalArgumentException("not valid JSON: " + reason, error);
    }
  }

  private static void require(boolean condition, String problem, Object... details) {
    if (!condition) {
      throw new IllegalArgumentException(problem.formatted(details));
    }
  }
}
