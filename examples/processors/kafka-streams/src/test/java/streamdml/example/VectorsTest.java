package streamdml.example;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.networknt.schema.JsonSchema;
import com.networknt.schema.JsonSchemaFactory;
import com.networknt.schema.SpecVersion;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The test vectors of docs/formats.md. tests/storage/test_vectors.py checks the same ones. */
class VectorsTest {
  private static final Path ROOT = Path.of(System.getProperty("repository"));
  private static final Path VECTORS = ROOT.resolve("tests/vectors");
  private static final ObjectMapper JSON = new ObjectMapper();
  private static JsonSchema schema;

  @BeforeAll
  static void readSchema() throws IOException {
    String text = Files.readString(ROOT.resolve("docs/event.schema.json"));
    schema = JsonSchemaFactory.getInstance(SpecVersion.VersionFlag.V202012).getSchema(text);
  }

  @ParameterizedTest
  @MethodSource("points")
  void aPointIsMappedOrRefused(JsonNode vector) throws IOException {
    Metric metric = load(vector.get("file").asText());
    byte[] point = vector.get("point").asText().getBytes(UTF_8);
    if (vector.get("mapped").isNull()) {
      assertThrows(IllegalArgumentException.class, () -> metric.transform(point));
    } else {
      double[] expected = JSON.treeToValue(vector.get("mapped"), double[].class);
      assertArrayEquals(expected, metric.transform(point), 1e-12);
    }
  }

  @ParameterizedTest
  @MethodSource("refusedFiles")
  void aFileIsRefusedForItsOwnReason(JsonNode vector) {
    assertRefused(vector.get("file").asText(), vector.get("mentions").asText());
  }

  @ParameterizedTest
  @MethodSource("events")
  void theSchemaTellsValidEvents(JsonNode vector) {
    var problems = schema.validate(vector.get("event"));
    assertEquals(vector.get("valid").asBoolean(), problems.isEmpty(), problems::toString);
  }

  static List<JsonNode> points() throws IOException {
    return vectors("points.jsonl");
  }

  static List<JsonNode> refusedFiles() throws IOException {
    return vectors("refused.jsonl");
  }

  static List<JsonNode> events() throws IOException {
    return vectors("events.jsonl");
  }

  private static List<JsonNode> vectors(String name) throws IOException {
    var lines = JSON.readerFor(JsonNode.class).<JsonNode>readValues(VECTORS.resolve(name).toFile());
    return lines.readAll();
  }

  private static Metric load(String name) throws IOException {
    return Metric.fromBytes(Files.readAllBytes(VECTORS.resolve(name)));
  }

  private static void assertRefused(String file, String words) {
    String message = assertThrows(IllegalArgumentException.class, () -> load(file)).getMessage();
    assertTrue(message.contains(words), message);
  }
}
