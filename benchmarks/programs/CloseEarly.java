// The main thread closes a session 200 ms after it handed a request to a pool. With `fixed`, it waits for the answer.
import ai.onnxruntime.*;
import java.util.Map;
import java.util.concurrent.*;

public class CloseEarly {
  public static void main(String[] arguments) throws Exception {
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    OrtSession.SessionOptions options = new OrtSession.SessionOptions();
    options.setIntraOpNumThreads(1);
    OrtSession session = environment.createSession("model.onnx", options);
    Callable<Float> request = () -> {
      try (OnnxTensor input = OnnxTensor.createTensor(environment, new float[1][16]);
          OrtSession.Result result = session.run(Map.of("x", input))) {
        return ((float[][]) result.get(0).getValue())[0][0];
      }
    };
    request.call();
    ExecutorService pool = Executors.newSingleThreadExecutor();
    Future<Float> answer = pool.submit(request);
    pool.shutdown();
    Thread.sleep(200);
    if (arguments[0].equals("fixed")) answer.get();
    session.close();
  }
}
