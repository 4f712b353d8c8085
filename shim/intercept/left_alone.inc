// The entry points of cuda.h, cudaGL.h and cudaEGL.h that sound as if they make or free something,
// and why each has no hook. A test fails when the toolkit has one that is in neither list. Whatever
// memory the kernel gives these still counts as committed.
//
// LEFT_ALONE(reason, regular expression)

// clang-format off
LEFT_ALONE("32-bit forms from before CUDA 3.2, reported as a blind spot if a program looks them up",
           "cuMemAlloc|cuMemAllocHost|cuMemAllocPitch|cuMemFree|cuArrayCreate|cuArray3DCreate")
LEFT_ALONE("forms that no header has led to since CUDA 6.5", "cuCtxCreate|cuMemHostRegister")
LEFT_ALONE("a semaphore holds no memory", "cuImportExternalSemaphore|cuDestroyExternalSemaphore")
LEFT_ALONE("they describe a graphics resource that is registered already",
           "cuGraphicsResourceSetMapFlags(_v2)?|"
           "cuGraphics(Sub)?ResourceGetMapped(Array|Pointer|Pointer_v2|MipmappedArray|EglFrame)")
LEFT_ALONE("the way of sharing with OpenGL that CUDA 3.0 replaced; the buffers are OpenGL's",
           "cuGLCtxCreate(_v2)?|cuGL(Register|Map)BufferObject(Async)?(_v2)?|cuGLSetBufferObjectMapFlags")
LEFT_ALONE("an EGL stream lends frames that its producer has allocated",
           "cuEGLStream(Producer|Consumer)Connect(WithFlags)?|cuEGLStreamConsumer(Acquire|Release)Frame")
LEFT_ALONE("the event stands for a fence of EGL's, and is not counted among the objects",
           "cuEventCreateFromEGLSync")
LEFT_ALONE("they bind memory that cuMemCreate has made",
           "cuMemMapArrayAsync|cuMulticastCreate|cuMulticastBind(Addr|Mem)(_v2)?")
LEFT_ALONE("a logical endpoint is a name for memory that was allocated before",
           "cuLogicalEndpoint(Create|Import|Destroy|Bind(Addr|Mem)|Id(Reserve|Release))")
LEFT_ALONE("it holds nothing until cuMemPoolImportPointer", "cuMemPoolImportFromShareableHandle")
LEFT_ALONE("a graph's nodes are read when it is instantiated", "cuGraphAddMemFreeNode|cuGraphDestroyNode")
LEFT_ALONE("it records into a graphics command buffer, where the driver refuses to allocate or free",
           "cuStreamBeginCaptureToCig")
LEFT_ALONE("they use only a little of the host's heap",
           "cuLink(Create|Create_v2|Destroy)|cuUserObject(Create|Retain|Release)|cuGraph(Retain|Release)UserObject|"
           "cuGraphConditionalHandleCreate|cuTexRef(Create|Destroy)|cuIpcOpenEventHandle|"
           "cuDeviceRegisterAsyncNotification|cuLogsRegisterCallback|cuCoredumpRegister(Start|Complete)Callback")
LEFT_ALONE("they only describe or ask",
           "cuFuncIsLoaded|cuModuleGetLoadingMode|cuGraphMem(Alloc|Free)NodeGetParams|"
           "cuGraphNodeFindInClone|cuMemGetAllocationGranularity|"
           "cuTensorMap(Encode[A-Za-z0-9]+|ReplaceAddress|SetAllocationClass)")
// clang-format on
