// Stands in for NVIDIA's driver. Its start gives CODE.
int cuInit(unsigned flags) { return CODE; }

int cuGetErrorName(int code, const char **name) {
  *name = code == 100 ? "CUDA_ERROR_NO_DEVICE" : 0;
  return 0;
}
